import os
import shutil

import pytest


def missing(what):
    """Skip for want of a system tool, unless QLOOP_REQUIRE_TOOLS is set, as it is in CI."""
    (pytest.fail if os.environ.get("QLOOP_REQUIRE_TOOLS") else pytest.skip)(f"install {what} to run this test")


def require(program, package):
    """The path of a program that the test needs."""
    return shutil.which(program) or missing(package)
