"""Builds the E2B template `loadline` from a pushed loadline-python image. It needs E2B_API_KEY.

python examples/e2b/template.py registry.example.com/loadline/loadline-python:0.1.0
"""

import sys

from e2b import Template
from e2b.template.main import TemplateBuilder


def definition(image: str) -> TemplateBuilder:
    """The runner refuses to be root, and needs a /work that it can write to."""
    return Template().from_image(image).run_cmd("install -d -m 1777 /work", user="root").set_user("user")


if __name__ == "__main__":
    Template.build(definition(sys.argv[1]), "loadline", cpu_count=1, memory_mb=1024)
