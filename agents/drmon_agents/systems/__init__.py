"""The batch systems, each in a package of its own. `registry` lists them."""
