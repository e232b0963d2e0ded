"""The `gpus` key. Only the machine can tell whether it has those GPUs."""

from fairgpu.yaml_values import Value


def read_gpus(value: Value) -> str:
    names = [item.matching(r"[\w-]+", "an index or a UUID, as in `nvidia-smi -L`") for item in value.items()]
    if not names:
        raise value.error("gpus is an empty list: name the GPUs to manage, or remove the key to manage them all")
    return ",".join(names)
