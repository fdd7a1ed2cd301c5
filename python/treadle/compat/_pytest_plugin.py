"""Only pytest imports this, for `-p treadle.compat`."""

from treadle.compat import install

install()
