"""Works out what failures cost. Every view of the history takes its figures from here."""
