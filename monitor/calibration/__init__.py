"""How far a judge agrees with labelled rows."""
