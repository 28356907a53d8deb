"""What both ends of P4Runtime share: its messages, calls and errors. Internal to wiresum."""
