"""This repository's own use of the library, plus its chores."""

from wheel_check.invoke import collection

from . import chores

ns = collection(project="examples/scaled_add")
ns.add_task(chores.docs)
ns.add_task(chores.lint)
