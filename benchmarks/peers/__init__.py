"""Other engines and servers, for the benchmarks and the interoperability tests. `install.sh` installs them."""
