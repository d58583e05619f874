"""The saved model: predict, recommend, export."""
