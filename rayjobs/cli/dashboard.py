"""rayjobs dashboard: how to reach a cluster's dashboard from your own machine."""

import getpass
import socket
from typing import Annotated

from typer import Option

from rayjobs.cli import new_app
from rayjobs.cli.cluster_options import ClusterId
from rayjobs.cluster.registry import choose_cluster, wait_until_ready

app = new_app()


@app.command(no_args_is_help=False)
def dashboard(
    cluster: ClusterId = None,
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port on your own machine.")] = 8265,
) -> None:
    """Print the dashboard's address, its token, and the ssh line that reaches it."""
    chosen = wait_until_ready(choose_cluster(cluster))
    assert chosen.address
    print(f"Address:  http://{chosen.address.dashboard}")
    print(f"Token:    {chosen.folder.token_path.read_text()}")
    print(f"Tunnel:   ssh -N -L {port}:{chosen.address.dashboard} {getpass.getuser()}@{socket.getfqdn()}")
    print(f"With the tunnel running on your own machine, open http://localhost:{port} and paste the token.")
