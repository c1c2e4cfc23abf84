"""Every benchmark at its default size, one after another. Run it on a quiet machine."""

import subprocess
import sys
from pathlib import Path


def main():
    failed = []
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.name != "all.py" and "def main(" in script.read_text(encoding="utf-8"):
            print(f"\n== {script.name}", flush=True)
            failed += [script.name] if subprocess.run([sys.executable, script]).returncode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
