"""How far each published table has got."""
