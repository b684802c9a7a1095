"""What the users of one host share: the claim folder, and the bells that wake its waiters."""
