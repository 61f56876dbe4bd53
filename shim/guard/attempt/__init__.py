"""One attempt, as a state machine, and what the guard does about its verdict. No I/O and no clock."""
