"""Subtitles, TextGrids and NIST's references, which give a recording its supervisions."""
