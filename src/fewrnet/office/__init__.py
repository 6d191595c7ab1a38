"""Office Open XML and OpenDocument files: lists their shapes, and deletes them without touching other parts."""
