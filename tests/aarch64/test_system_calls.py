"""The filters of the observer and the sandbox, against the kernel's headers for x86-64 and AArch64.

The tests give each filter every call that the headers name, in a small interpreter of classic BPF.
"""

import errno
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from git_ckpt.platform import seccomp

pytestmark = [pytest.mark.xdist_group("aarch64"), pytest.mark.linux("qemu-user")]

OBSERVER = Path(__file__).parents[2] / "native/observer"
HEADERS = "asm/unistd.h asm/ioctls.h linux/audit.h linux/fcntl.h linux/io_uring.h linux/openat2.h linux/seccomp.h"
INCLUDES = "".join(f"#include <{header}>\n" for header in [*HEADERS.split(), "sys/socket.h"])
CONSTANTS = """
    AUDIT_ARCH_X86_64 AUDIT_ARCH_AARCH64 AUDIT_ARCH_I386 AUDIT_ARCH_ARM
    SECCOMP_RET_ALLOW SECCOMP_RET_ERRNO SECCOMP_RET_USER_NOTIF O_WRONLY O_RDWR O_CREAT O_TRUNC O_DIRECTORY O_NOFOLLOW
    AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_VSOCK SOCK_STREAM SOCK_DGRAM SOCK_CLOEXEC TIOCSTI TIOCLINUX TIOCGWINSZ
"""
X32 = 0x40000000  # __X32_SYSCALL_BIT, which only the headers for x86-64 have

# What the observer holds, whatever the arguments are. x86-64 also has older forms of some.
HELD = """
    openat2 truncate ftruncate fchmod fchmodat fchmodat2 fchown fchownat
    setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat
    mkdirat mknodat symlinkat unlinkat renameat renameat2 linkat execve execveat bind connect sendmsg sendmmsg
    io_uring_setup mount move_mount pivot_root chroot setns
"""
OLDER_FORMS = "creat chmod chown lchown mkdir mknod symlink unlink rmdir rename link"


class Kernel:
    """What one architecture's headers say."""

    def __init__(self, machine, zig_cc, directory):
        self.machine = machine
        (source := directory / "headers.c").write_text(INCLUDES)
        self.macros = set(re.findall(r"^#define (\w+) ", zig_cc(machine, "-E", "-dM", source), re.MULTILINE))
        numbers = sorted(name for name in self.macros if name.startswith("__NR_") and name != "__NR_syscalls")
        names = [*numbers, *CONSTANTS.split()]

        # The compiler works the values out, and they are read from the assembly that it writes.
        statements = "".join(f'__asm__("// {name} = %c0" : : "i"((long)({name})));\n' for name in names)
        source.write_text(f"{INCLUDES}void values(void) {{\n{statements}}}\n")
        zig_cc(machine, "-S", source, "-o", directory / "headers.s")
        found = re.findall(r"(\w+) = (\d+)$", (directory / "headers.s").read_text(), re.MULTILINE)
        self._values = {name: int(value) for name, value in found}
        self.calls = {name.removeprefix("__NR_"): self[name] for name in numbers}
        self.architecture = self[f"AUDIT_ARCH_{machine.upper()}"]

    def __getitem__(self, name):
        return self._values[name]

    def verdict(self, program, call, *arguments):
        return interpret(program, self.architecture, self.calls[call], *arguments)

    def calls_not_allowed(self, program):
        """With arguments that are all zero."""
        verdicts = {call: self.verdict(program, call) for call in self.calls}
        return {call: verdict for call, verdict in verdicts.items() if verdict != self["SECCOMP_RET_ALLOW"]}

    def verdicts_on_foreign_calls(self, program):
        """For a harmless call that is made through another architecture's table."""
        others = {self[f"AUDIT_ARCH_{name}"] for name in ("X86_64", "AARCH64", "I386", "ARM")} - {self.architecture}
        number = self.calls["getpid"]
        return {interpret(program, self.architecture, X32 | number)} | {interpret(program, it, number) for it in others}


def interpret(program, architecture, number, *arguments):
    data = struct.pack("<iIQ6Q", number, architecture, 0, *(*arguments, *[0] * 6)[:6])  # struct seccomp_data
    steps, at, value = list(struct.iter_unpack("<HBBI", program)), 0, 0
    while True:
        code, if_so, if_not, operand = steps[at]
        at += 1
        if code == 0x06:  # return
            return operand
        if code == 0x20:  # load
            (value,) = struct.unpack_from("<I", data, operand)
        elif code == 0x54:  # and
            value &= operand
        else:
            is_so = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}[code]
            at += if_so if is_so else if_not


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def kernel(request, zig_cc, tmp_path_factory):
    return Kernel(request.param, zig_cc, tmp_path_factory.mktemp("headers"))


def test_the_sandbox_refuses_the_calls_that_it_means(kernel):
    program, allow = seccomp.program(kernel.machine), kernel["SECCOMP_RET_ALLOW"]
    deny, unknown = (kernel["SECCOMP_RET_ERRNO"] | error for error in (errno.EPERM, errno.ENOSYS))
    assert kernel.calls_not_allowed(program) == {
        **dict.fromkeys(["socket", "socketpair"], deny),
        **dict.fromkeys(["io_uring_setup", "add_key", "request_key", "keyctl"], unknown),
    }
    assert kernel.verdicts_on_foreign_calls(program) == {unknown}

    families = {"AF_INET": allow, "AF_INET6": allow, "AF_NETLINK": allow, "AF_UNIX": deny, "AF_VSOCK": deny}
    assert {name: kernel.verdict(program, "socket", kernel[name]) for name in families} == families
    for kind, verdict in (("SOCK_STREAM", allow), ("SOCK_DGRAM", deny)):
        assert kernel.verdict(program, "socketpair", 0, kernel[kind] | kernel["SOCK_CLOEXEC"]) == verdict
    requests = {"TIOCSTI": deny, "TIOCLINUX": deny, "TIOCGWINSZ": allow}
    assert {name: kernel.verdict(program, "ioctl", 0, kernel[name]) for name in requests} == requests


def test_the_observer_holds_the_calls_that_it_means(kernel, zig_cc, qemu, tmp_path):
    if kernel.machine not in (os.uname().machine, "aarch64"):
        pytest.xfail("this machine cannot run programs for x86-64")
    others = [source for source in OBSERVER.glob("*.c") if source.name not in ("calls.c", "main.c")]
    client = [OBSERVER.parent / "client" / name for name in ("workspace.c", "side.c")]
    sources = [Path(__file__).parent / "print_filter.c", *others, *client]
    zig_cc(kernel.machine, *sources, "-o", tmp_path / "print")
    emulator = qemu if kernel.machine == "aarch64" else []
    program = subprocess.run([*emulator, tmp_path / "print"], capture_output=True, check=True).stdout
    hold, allow = kernel["SECCOMP_RET_USER_NOTIF"], kernel["SECCOMP_RET_ALLOW"]

    held = [*HELD.split(), *(call for call in OLDER_FORMS.split() if call in kernel.calls)]
    assert kernel.calls_not_allowed(program) == dict.fromkeys(held, hold)
    assert kernel.verdicts_on_foreign_calls(program) == {hold}

    opens = {"open": [0], "openat": [0, 0], "open_by_handle_at": [0, 0]}  # with the arguments before the flags
    for call in opens.keys() & kernel.calls.keys():
        for flag in ("O_WRONLY", "O_RDWR", "O_CREAT", "O_TRUNC"):
            assert kernel.verdict(program, call, *opens[call], kernel[flag]) == hold
        assert kernel.verdict(program, call, *opens[call], kernel["O_DIRECTORY"] | kernel["O_NOFOLLOW"]) == allow
    assert kernel.verdict(program, "sendto", 0, 0, 0, 0, 1, 16) == hold  # it has an address
    assert kernel.verdict(program, "io_uring_enter", 0, 1) == hold  # it submits an operation


def test_the_observers_copies_of_the_kernels_numbers_are_right(kernel, zig_cc, tmp_path):
    """It defines those that older headers lack, and Zig's headers are new enough to have them all."""
    text = "".join(source.read_text() for source in sorted(OBSERVER.iterdir()))
    defined = re.findall(r"^#define (\w+) (.+?)(?: +/\*.*)?$", text, re.MULTILINE)
    kernels_name = {"SETUP_NO_SQARRAY": "IORING_SETUP_NO_SQARRAY", "X32_CALLS": "__X32_SYSCALL_BIT"}
    copies = [(kernels_name.get(name, name), value) for name, value in defined]
    copies = [(name, value) for name, value in copies if name in kernel.macros or name.startswith("__NR_")]
    assert {"__NR_fchmodat2", "RESOLVE_IN_ROOT", "SECCOMP_IOCTL_NOTIF_SET_FLAGS"} < dict(copies).keys()

    assertions = "".join(f'_Static_assert(({name}) == ({value}), "{name}");\n' for name, value in copies)
    (tmp_path / "copies.c").write_text(INCLUDES + assertions)
    zig_cc(kernel.machine, "-c", tmp_path / "copies.c", "-o", tmp_path / "copies.o")
