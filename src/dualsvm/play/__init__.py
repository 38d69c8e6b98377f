"""The playground: a page that draws, and a local server that does the mathematics (`pip install "dualsvm[play]"`).

`scenes` says what the page may ask, `views` answers it, and `server` carries both.
"""
