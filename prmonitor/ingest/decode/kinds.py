"""The kinds of cell in a column, in an order that comparisons rely on."""

# Faults: the message could not be read as far as this field, or the field's text cannot be.
MALFORMED, TOO_LARGE, TOO_DEEP, UNKNOWN_SCHEMA, EMPTY, TOMBSTONE, NOT_UTF8 = range(7)
ABSENT, NULL = 7, 8
# Spans of `data`. BARE is text from where nothing has a type: a CSV file, a header or a key.
# ESCAPED is a JSON string before its escapes are decoded, which only the scanner sees.
BOOLEAN, NUMBER, TEXT, BARE, ESCAPED, LIST, MAP = range(9, 16)
# Values held in `start`: a float as its bits, a time in milliseconds, with or without a zone.
INTEGER, FLOAT, INSTANT, LOCAL_TIME = range(16, 20)
