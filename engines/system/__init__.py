"""What differs between machines and operating systems. No other folder asks which one this is."""
