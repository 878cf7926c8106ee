"""Runs real jobs on a lab, and checks drmon's figures against theirs and the accounting's."""
