"""Runs an unmodified application with tflare's delegate in every Interpreter that it, or a worker process, creates."""

import argparse
import json
import os
import sys
from pathlib import Path

from tflare import delegate_path, load_delegate


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tflare", usage="%(prog)s [options] (APP.py | -m MODULE) [ARGS...]", description=__doc__
    )
    parser.add_argument("--backend", help="auto (the default), cuda, vulkan, opencl or gles")
    parser.add_argument("--device", help="device index within the back end, from 0")
    parser.add_argument("--precision", help="fp32 (the default) or fp16")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="any option of the delegate")
    parser.add_argument("--quiet", action="store_true", help="do not print each model's delegated node count")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the application and its arguments")
    args = parser.parse_args()
    if not args.module and not args.script:
        parser.error("specify an application, or a module with -m")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("the delegate is added through PYTHONPATH and site, which python's -E, -I and -S disable")

    options = {key: value for key in ("backend", "device", "precision") if (value := getattr(args, key)) is not None}
    options |= {"verbose": not args.quiet} | dict(option.partition("=")[::2] for option in args.option)
    try:
        load_delegate(**options)
    except ValueError as error:
        parser.error(str(error))

    # Every Python process that the application starts inherits the environment.
    os.environ["TFLARE_INJECT"] = json.dumps({"library": delegate_path(), "options": options})
    paths = [str(Path(__file__).absolute().with_name("_inject")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # Python's own flags precede the two arguments "-m tflare", or the single argument "-mtflare".
    leading_arguments = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    python_flags = leading_arguments[:-1] if leading_arguments[-1:] == ["-m"] else leading_arguments
    application = ["-m", *args.module, *args.script] if args.module else args.script
    os.execv(sys.executable, [sys.executable, *python_flags, *application])


main()
