pytest_plugins = ["rayjobs.ssim.plugin"]
