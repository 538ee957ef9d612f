"""Alert rules, diagnosis and estimates: functions of counts and time."""
