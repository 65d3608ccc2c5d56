"""Every way in which YAML, or a config in a checkpoint, is read."""

import functools
import json
import re
from pathlib import Path

import jsonargparse
import pytest
import torch
import yaml

import lit_aug.transforms as T
from lit_aug import DataError
from lit_aug.core.config import from_config
from lit_aug.core.limits import check_values
from lit_aug.core.yaml_text import check_yaml
from tests.cli.runs import refusal
from tests.cli.test_arguments import printed

DEEP, REPEATS, CYCLE = "nested more than 64 levels", "repeat more than 10,000 values", "alias inside the value"


def chain(first, then, count):
    return f"[&a0 {first}, " + ", ".join(f"&a{n + 1} " + then.replace("@", f"*a{n}") for n in range(count)) + "]"


FAULTS = {
    "lists": ("[" * 100 + "]" * 100, DEEP),
    "unclosed": ("[" * 50_000, DEEP),
    "json": ('{"a": ' * 5000 + "1" + "}" * 5000, DEEP),
    "deep by aliases": (chain("[x]", "[@]", 70), DEEP),
    "cycle": ("&a [*a]", CYCLE),
    "laughs": (chain("[x, x]", "[@, @, @, @]", 30), REPEATS),
    "merges": (chain("{x: 1}", "{<<: [@, @, @, @]}", 20), REPEATS),
    "keys": (chain("[x]", "{? [@, @] : 1}", 25), REPEATS),
    "long text": (f"[&a {'x' * 50_000}{', *a' * 100}]", REPEATS),
    "repeated key": ("{size: 1, size: 2}", "the key 'size' appears twice"),
    "octal": ("[010]", "read 010 as a number in base 8"),
    "ratio": ("[3:4, 4:3]", "read 3:4 as a number in base 60"),
}
each_fault = pytest.mark.parametrize(("value", "said"), FAULTS.values(), ids=FAULTS)


def transform_with(value):
    return f"{{class_path: lit_aug.transforms.WeightedPolicy, init_args: {{ops: {value}}}}}"


@each_fault
def test_a_policy_file(value, said):
    Path("policy.yaml").write_text(transform_with(value))
    with pytest.raises(DataError, match=f"policy.yaml.*{said}"):
        T.load_transform("policy.yaml")


@each_fault
@pytest.mark.parametrize("reader", ["config", "inline", "nested", "named by an option", "value", "number"])
def test_the_command_line(capsys, reader, value, said):
    config = "{data: {class_path: lit_aug.ClassificationDataModule, init_args: {train_transform: %s}}}"
    Path("part.yaml").write_text(transform_with(value))
    Path("outer.yaml").write_text(config % "part.yaml")
    Path("whole.yaml").write_text(config % transform_with(value))
    *args, named = {
        "config": ("--config", "whole.yaml", "whole.yaml"),
        "inline": ("--config", config % transform_with(value), "the value '{data"),
        "nested": ("--config", "outer.yaml", "part.yaml"),
        "named by an option": ("--data=lit_aug.AugmentedDataModule", "--data.train_transform=part.yaml", "part.yaml"),
        "value": ("--data", transform_with(value), "the value '{class_path"),
        "number": ("--config={}", f"--samples={value}", "the value"),
    }[reader]
    message = refusal(capsys, "preview", *args)
    assert said in message
    assert named in message
    assert len(message) < 400


def stored_faults():
    (cycle := []).append(cycle)
    yield functools.reduce(lambda inner, _: [inner], range(150), [1]), DEEP
    yield functools.reduce(lambda inner, _: (inner,) * 4, range(30), [1]), REPEATS
    yield cycle, CYCLE


@pytest.mark.parametrize(("value", "said"), list(stored_faults()), ids=["deep", "laughs", "cycle"])
@pytest.mark.parametrize("place", ["config", "model", "data", "hyper_parameters"])
def test_a_config_in_a_checkpoint(capsys, place, value, said):
    config = {"class_path": "torch.nn.Identity", "_class_path": "torch.nn.Identity", "init_args": {"any": value}}
    checkpoint = {"state_dict": {}, "lit_aug": {"format_version": 1}}
    (checkpoint if place == "hyper_parameters" else checkpoint["lit_aug"])[place] = config
    torch.save(checkpoint, "run.ckpt")
    message = refusal(capsys, "predict", "--ckpt_path", "run.ckpt")
    assert f"the {place} in {Path('run.ckpt').absolute()}" in message
    assert said in message
    with pytest.raises(DataError, match=said):
        from_config(config)


@pytest.mark.parametrize(
    ("within", "beyond"),
    [
        ("[" * 64 + "1" + "]" * 64, "[" * 65 + "1" + "]" * 65),
        (f"[&a {[0] * 99}{', *a' * 100}]", f"[&a {[0] * 99}{', *a' * 101}]"),
    ],
    ids=["depth", "aliases"],
)
def test_text_and_values_have_the_same_limits(within, beyond):
    check_yaml(within, "it")
    check_values(yaml.safe_load(within), "it")
    with pytest.raises(DataError) as of_text:
        check_yaml(beyond, "it")
    with pytest.raises(DataError) as of_values:
        check_values(yaml.safe_load(beyond), "it")
    assert str(of_text.value) == str(of_values.value)


def test_ordinary_aliases_merges_and_long_lists_pass():
    Path("policy.yaml").write_text(
        "class_path: lit_aug.transforms.Compose\ninit_args:\n  transforms:\n"
        "  - &first {class_path: lit_aug.transforms.Resize, init_args: {size: 07}}\n"
        "  - {<<: *first, init_args: {size: 9}}\n  - *first\n"
    )
    assert [each.size for each in T.load_transform("policy.yaml").transforms] == [7, 9, 7]
    check_values({"classes": ["a"] * 50_000, "empty": [()] * 50_000}, "it")
    check_yaml(json.dumps(["010", "3:4"]), "it")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_nested_file_reads_as_a_config_does_and_is_found_beside_it(capsys, encoding):
    Path("configs").mkdir()
    Path("configs/outer.yaml").write_text("data:\xa0part.yaml\n", encoding=encoding)
    part = "class_path: lit_aug.ClassificationDataModule\ninit_args:\n\xa0 root: photos\n\xa0 image_size:\xa017\n"
    Path("configs/part.yaml").write_text(part, encoding=encoding, newline="\r\n")
    Path("part.yaml").write_text("class_path: lit_aug.ColorizationDataModule\n")
    data = yaml.safe_load(printed(capsys, "preview", "--config", "configs/outer.yaml", "--print_config"))["data"]
    assert (data["init_args"]["root"], data["init_args"]["image_size"]) == ("photos", 17)


def test_a_file_that_names_itself(capsys):
    Path("self.yaml").write_text("class_path: lit_aug.transforms.Compose\ninit_args:\n  transforms: [self.yaml]\n")
    assert "self.yaml" in refusal(
        capsys, "preview", "--data=lit_aug.AugmentedDataModule", "--data.train_transform=self.yaml"
    )


def test_other_parsers_are_left_as_they_were(capsys):
    refusal(capsys, "preview", "--config", "{samples: 010}")
    parser = jsonargparse.ArgumentParser(parser_mode="omegaconf+")
    parser.add_argument("--modes", type=list[int])
    assert parser.parse_args(["--modes=[010]"]).modes == [8]


def multiplied(level, first="a", count=12):
    return {"k0": first} | {f"k{n + 1}": level("${trainer.logger.dict_kwargs.k%d}" % n) for n in range(count)}  # noqa: UP031


INTERPOLATIONS = {
    "lists": (multiplied(lambda last: [last] * 10), "repeat more than"),
    "text": (multiplied(lambda last: last * 10), "repeat more than"),
    "long text": (multiplied(lambda last: last * 30, "x" * 50_000, 2), "repeat more than"),
    "a resolver": (
        multiplied(lambda last: last.replace("trainer.logger.dict_kwargs", "oc.select:") * 10),
        "repeat more than",
    ),
    "a circle": (multiplied(lambda last: [last], ["${trainer.logger.dict_kwargs.k1}"], 1), "(?i)circle|recurs"),
}


@pytest.mark.parametrize(("values", "said"), INTERPOLATIONS.values(), ids=INTERPOLATIONS)
def test_interpolations_that_multiply(capsys, values, said):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "x"}, "dict_kwargs": values}
    Path("own.yaml").write_text(yaml.safe_dump({"trainer": {"logger": logger}}))
    assert re.search(said, refusal(capsys, "fit", "--config=classification", "--config=own.yaml", "--print_config"))


@pytest.mark.parametrize("argument", ["num_classes", "widths", "stem_stride", "in_channels"])
def test_an_absurd_count_in_a_networks_config(argument):
    with pytest.raises(ValueError, match=f"{argument} must be between 1 and"):
        from_config({"class_path": "lit_aug.nn.SmallResNet", "init_args": {argument: 10**12}})


@pytest.mark.parametrize("argument", ["repeats", "num_workers", "image_size"])
def test_an_absurd_count_on_the_command_line(capsys, argument):
    options = "--data=lit_aug.ClassificationDataModule", f"--data.{argument}={10**9}"
    assert f"{argument} must be between" in refusal(capsys, "preview", *options)
