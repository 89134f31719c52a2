"""What users call to write a Workflow."""
