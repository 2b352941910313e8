"""What people bring: lists, tables, captions and folders, and the videos that they mean."""
