from shim.config.flags import OPTIONS
from shim.config.settings import NamedUpstream, Policy, Settings
from tests.manual.reference import table


def policy():
    return _table(Policy.model_fields, OPTIONS)


def proxy():
    own = {key: field for key, field in Settings.model_fields.items() if key not in Policy.model_fields}
    return _table(own, OPTIONS)


def upstream():
    return _table(NamedUpstream.model_fields, flags={})


def _table(fields, flags):
    return table(["Setting", "Meaning"], [_row(key, field, flags) for key, field in fields.items()])


def _row(key, field, flags):
    flag = key.replace("_", "-")
    if flag not in flags:
        assert field.description, f"{key} needs a docstring"
        return [f"`{key}`", field.description]
    value, meaning = flags[flag]
    return ["`" + f"--{flag} {value}".strip() + "`", meaning]
