import pytest

from server.words import parse


@pytest.mark.parametrize(
    ("line", "prompt"),
    [
        (["m", "a", "--seed", "1", "b"], ["a", "b"]),
        (["m", "-5", "plus", "2"], ["-5", "plus", "2"]),
        (["m", "--seed", "1", "--", "--local", "--"], ["--local", "--"]),
        (["--seed", "1", "--", "m", "-x"], ["-x"]),
        (["--api-key", "k", "m", "a"], ["a"]),
    ],
)
def test_a_prompt_may_stand_anywhere(line, prompt):
    arguments = parse(["run", *line])
    assert (arguments["model"], arguments["prompt"], arguments["local"]) == ("m", prompt, False)


@pytest.mark.parametrize("flag", ["--sytem", "--sytem=brief", "--sytem=be brief"])
def test_a_mistyped_flag_is_no_part_of_a_prompt(flag, capsys):
    with pytest.raises(SystemExit):
        parse(["run", "m", "Hi", flag])
    assert f"unrecognized arguments: {flag}" in capsys.readouterr().err
