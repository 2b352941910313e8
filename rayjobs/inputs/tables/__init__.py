"""Tables of videos or clips: libraries split them into cells, and the columns' roles are ours."""
