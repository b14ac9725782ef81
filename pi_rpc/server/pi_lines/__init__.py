"""The line protocol of pi 1.10, for the front ends that were written for `pi --mode rpc`."""
