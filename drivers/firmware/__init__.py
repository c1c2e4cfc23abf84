"""What runs on a board: an Arduino library in Qloop/, and a MicroPython package in qloop_board/."""
