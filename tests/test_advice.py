"""Each message that names an option has a test that follows its advice."""

from tests.helpers.advice import unfollowed

#: Words of the messages that no test follows, by the reason.
EXCUSED = {
    "it installs packages": ("pip uninstall -y opencv-python", "Run: pip install", "Install the right build"),
    "it is for a container's host": ("Loaders will start fewer workers",),
    "it needs Slurm, and tools/check_slurm.sh runs that script": ("needs srun's variables",),
    "it takes minutes, and the benchmark's own flag is tested": ("would decide", "Try --sweep"),
}


def test_all_advice_is_followed_or_excused():
    excuses = [words for each in EXCUSED.values() for words in each]
    left = unfollowed()
    assert [(place, text) for place, text in left if not any(words in text for words in excuses)] == []
    assert [words for words in excuses if sum(words in text for _, text in left) != 1] == []
