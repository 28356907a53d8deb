"""The `wiresum` command. Its flags are public; these modules are internal to wiresum."""


class LabError(Exception):
    """A command cannot go on. The message says why, and what to do."""
