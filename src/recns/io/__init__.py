"""Parsing of input files, and atomic writing of output files."""

from recns.io.atomic import replace_atomically as replace_atomically
from recns.io.atomic import replace_directory_atomically as replace_directory_atomically
from recns.io.paths import PathLike as PathLike
from recns.io.paths import check_output as check_output
from recns.io.paths import create_directory as create_directory
from recns.io.paths import find_files as find_files
