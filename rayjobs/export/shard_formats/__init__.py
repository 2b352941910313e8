"""The formats whose files hold many samples each."""
