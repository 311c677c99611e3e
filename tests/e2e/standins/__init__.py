"""Stand-ins for the two paid VM services. Each enforces its service's contract, and runs the real runner in a Docker
container with no network, in place of a microVM."""
