"""What every layer needs: errors, files, hashes, locks and git."""
