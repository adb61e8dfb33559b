"""What an onlooker remembers of an application's output, in bounded memory.

`watch`, `dashboard` and `demo` all draw from a `Board`.
"""

from processor.board.board import Board, OpenReader, Reader, StreamBoard, output_topics

__all__ = ["Board", "OpenReader", "Reader", "StreamBoard", "output_topics"]
