"""ppo.py's flags and prompt files."""

import pytest

import ppo
from trainer.prompts import read_prompts

TEXT = "The film\xa0was\n\n  \nCafé scenes are \n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_marked_encoding_and_line_end(tmp_path, encoding, line_end):
    path = tmp_path / "prompts.txt"
    path.write_bytes(("\ufeff" + TEXT.replace("\n", line_end)).encode(encoding))
    assert read_prompts(path) == [(1, "The film was"), (4, "Café scenes are")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read (No such file or directory); give a text file"),
        (b"", "holds no prompt; write one on each line"),
        (b"\xef\xbb\xbf \r\n\r\n", "holds no prompt"),
        (b"Fine\r\nCaf\xe9", "line 2 is not UTF-8 (byte 0xe9); save it as UTF-8"),
        (b"Fine\n\x1b[32mGreen", "line 2 holds the control character '\\x1b'; remove it"),
        ("The film".encode("utf-16-le"), "line 1 holds a zero byte"),
    ],
)
def test_a_bad_prompt_file(tmp_path, capsys, content, message):
    path = tmp_path / "prompts.txt"
    if content is not None:
        path.write_bytes(content)
    assert ppo.main(["--prompts", str(path)]) == 2
    printed = capsys.readouterr().err
    assert f"--prompts is '{path}'" in printed
    assert message in printed


@pytest.mark.parametrize(
    ("flag", "value", "remedy"),
    [
        ("--steps", "0", "give a whole number from 1"),
        ("--steps", "2.5", "give a whole number from 1"),
        ("--seed", "9" * 30, "give a whole number from 0"),
        ("--learning-rate", "nan", "give a number from"),
        ("--temperature", "0,7", "give a number from"),
        ("--plot", "plot.txt", "give a file that ends in .png"),
        ("--plot", "missing/plot.png", "make the folder 'missing' first"),
    ],
)
def test_a_bad_flag(capsys, flag, value, remedy):
    with pytest.raises(SystemExit, match="2"):
        ppo.main([flag, value])
    assert f"{flag}: is '{value}'; {remedy}" in capsys.readouterr().err
