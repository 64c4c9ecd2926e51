"""What a callable is given and what it gives back, learnt by calling it once."""
