"""The error of any student on any labels: of single examples, and over normal fields."""
