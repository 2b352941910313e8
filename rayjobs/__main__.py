from rayjobs.cli.main import main

main()
