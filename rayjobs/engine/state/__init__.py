"""What runs keep in `.rayjobs/`, whatever their job."""
