"""The command line: parsing and printing. Each command imports what it needs when it runs."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

import click

from .. import __version__
from ..errors import EdgeDaemonError
from .output import complain

_SECTIONS = {  # of the help: each command, and the module that has it
    "Ask": {
        "classify": "classify",
        "watch": "watch",
        "explain": "classify",
        "submit": "classify",
        "history": "history",
    },
    "Teach": {"enroll": "profiles", "profile": "profiles"},
    "Operate": {"serve": "operate", "web": "web"}
    | dict.fromkeys(("status", "reload", "check-config", "doctor", "purge", "keys"), "operate"),
    "Measure and train": dict.fromkeys(("evaluate", "bench", "corpus"), "measure")
    | {"models": "models", "train": "train"},
}
_MODULES = {name: module for commands in _SECTIONS.values() for name, module in commands.items()}


def _command(name: str) -> click.Command:
    found: click.Command = getattr(import_module(f".{_MODULES[name]}", __name__), name.replace("-", "_"))
    return found


class _Sections(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:  # for click to suggest a near one
            self.commands = {name: _command(name) for name in _MODULES}
            return None
        return _command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, _command(name).get_short_help_str(70)) for name in names])


@click.group(cls=_Sections, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="edge-daemon %(version)s")
def cli() -> None:
    """Tell real photos from generated ones, offline.

    \b
      edge-daemon classify photo.jpg    works at once, with nothing enrolled
      edge-daemon enroll examples/      learns from examples/real and examples/GENERATOR
      edge-daemon serve                 answers devices over ZeroMQ

    Commands use the daemon if one runs, and otherwise do the same work themselves.

    Exit status: 0 done, 1 a verdict that a --fail-on flag names, 2 an error.
    """


_EXTRAS = {"torch": "train", "diffusers": "train", "av": "train", "matplotlib": "report", "jinja2": "report"}
_EXTRAS |= dict.fromkeys(("httptools", "starlette", "uvicorn", "python_multipart"), "web")


def main() -> None:
    if "train" not in sys.argv[1:2]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers are the parallelism
    try:
        try:
            status = cli.main(prog_name="edge-daemon", standalone_mode=False)
        except SystemExit as error:  # click turns a closed pipe into status 1, which is a verdict here
            status = 128 + signal.SIGPIPE if error.code == 1 else error.code
    except click.ClickException as error:
        error.show()
        status = 2
    except (click.Abort, KeyboardInterrupt):
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(128 + signal.SIGINT)  # without waiting for threads whose requests are still out
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        status = complain(
            f"this needs the '{extra}' extra: pip install '.[{extra}]'" if extra else f"{error}: reinstall edge-daemon"
        )
    except (EdgeDaemonError, OSError) as error:
        status = complain(str(error))
    except Exception as error:
        if os.environ.get("EDGE_DAEMON_TRACEBACK"):
            raise
        status = complain(f"internal: {error!r} (EDGE_DAEMON_TRACEBACK=1 shows where)")
    sys.exit(status)
