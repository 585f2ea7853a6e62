"""What every layer needs: errors, settings, specs, keys, devices and files."""
