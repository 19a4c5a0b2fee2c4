"""Guests whose files come over virtiofs."""

from .guest_kernel import RECENT, Kernel
from .jobs import TOOLS, bind_tool
from .vm import share_kernel

# Debian 13's, through that release's loader, by a link that gives the process its usual name.
INSTALL_VIRTIOFSD = """
libraries=$1/usr/lib/x86_64-linux-gnu
mkdir -p /run/libexec/loader; cd /run/libexec
ln -s $libraries/ld-linux-x86-64.so.2 loader/virtiofsd
cat >virtiofsd <<END
#!/bin/sh
# fwctl looks for the word translate-uid in this file.
exec /usr/libexec/loader/virtiofsd --library-path $libraries $1/usr/libexec/virtiofsd "\\$@"
END
chmod -R a+rx .
mount -t overlay -o lowerdir=/run/libexec:/usr/libexec overlay /usr/libexec
"""


def use_virtiofs(vms):
    """Installs virtiofsd on the host of a Vms, which changes to a kernel that is recent enough."""
    vms.host.shell(INSTALL_VIRTIOFSD, bind_tool(vms.host, "virtiofsd"))
    kernel, folder = Kernel(TOOLS.parent / "guest", RECENT), vms.kernel.parents[2] / "recent-kernel"
    if not folder.exists():
        share_kernel(kernel, folder)
    vms.kernel = folder / kernel.image.relative_to(kernel.root)
