"""The built-in rules. The first that matches decides."""

from regang.verdict.rules.endings import DISRUPTIONS, LIMITS
from regang.verdict.rules.exits import EXITS
from regang.verdict.rules.rejections import REJECTIONS
from regang.verdict.rules.starts import STARTS, WAITS

RULES = LIMITS + REJECTIONS + DISRUPTIONS + STARTS + EXITS + WAITS
