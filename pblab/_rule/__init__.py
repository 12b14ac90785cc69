"""Rules and schedules: how they are found, frozen, checked and called."""
