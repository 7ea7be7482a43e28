from wheel_check.nox import register

register(project="examples/scaled_add")
