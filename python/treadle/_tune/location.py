"""Where the tuning records are."""

import os


def records_path() -> str | None:
    """Nothing if they are switched off, or have no place."""
    if (own := os.environ.get("TREADLE_RECORDS", "")) not in ("", "1"):
        return None if own == "0" else own
    for folder in (os.environ.get("XDG_DATA_HOME", ""), os.path.join(os.environ.get("HOME", ""), ".local/share")):
        if os.path.isabs(folder):
            return os.path.join(folder, "treadle", "tuning.sqlite")
    return None
