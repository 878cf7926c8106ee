"""Jobs and an old release for the tests on the virtual machine."""
