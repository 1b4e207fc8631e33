"""What all kinds of gang share: membership, the members' states, phases and first causes."""
