"""The help pages of Larkspur, an invented bike-share scheme, and what its riders ask."""

from dataclasses import dataclass

PAGES = {
    "single-rides": "A single ride costs $1 to unlock and 20 cents for each minute. "
    "The fare is charged to your card when the ride ends. A receipt is sent by email after every ride.",
    "day-pass": "A day pass costs $15 and lasts for 24 hours. "
    "The day pass includes unlimited rides of up to 45 minutes each. A day pass cannot be shared with another rider.",
    "membership": "Annual membership costs $120 a year. Members do not pay the unlock fee. "
    "Membership renews automatically, and we send a reminder 14 days before it renews.",
    "cancelling": "You can cancel your membership in the app under Account and then Plan. "
    "A cancelled membership stays active until the end of the paid year. There is no cancellation fee.",
    "refunds": "Refunds reach your card within 5 business days. "
    "To dispute a charge, open the ride in the app and choose Report a problem. "
    "Charges older than 60 days cannot be disputed.",
    "payment": "We accept credit cards, debit cards and Apple Pay. Cash is not accepted at any station. "
    "A temporary hold of $25 is placed on your card before your first ride.",
    "discounts": "Students get a discount of 30 percent on annual membership. "
    "To claim the student discount, verify your university email address in the app. "
    "Discounts cannot be combined with promotional codes.",
    "unlocking": "To unlock a bike, scan the QR code on the handlebar with the app. "
    "You can reserve a bike for 10 minutes before you unlock it. One account can unlock up to 4 bikes at once.",
    "returning": "To end a ride, push the bike into an empty dock until the light turns green. "
    "If the station is full, the app gives you 15 extra minutes to reach another one. "
    "Leaving a bike outside a station costs a $12 fee.",
    "electric-bikes": "Electric bikes have a top speed of 18 miles per hour. "
    "A full battery has a range of about 40 miles. Riders do not need to charge the battery, because the docks do it.",
    "rider-rules": "Riders must be at least 16 years old. Passengers are not allowed on the bikes. "
    "The front basket can carry up to 22 pounds.",
    "helmets": "Helmets are not provided with the bikes. "
    "Members can buy a helmet at half price from our partner shops. Riders under 18 must wear a helmet by law.",
    "damage": "If a bike is damaged or has a flat tire, dock it and press the red repair button. "
    "You are not charged for rides shorter than 2 minutes. Our mechanics inspect every bike once a month.",
    "theft": "Report a stolen bike to support within 24 hours. The fee for a lost or stolen bike is $900. "
    "The fee is waived if you send us a police report.",
    "accidents": "After an accident, call the emergency services first and then tell our support team. "
    "Every ride includes liability insurance. The insurance does not cover your personal belongings.",
    "opening-hours": "Stations are open 24 hours a day, including public holidays. "
    "In winter, about 80 stations stay in service. Rentals are paused during snow storms and high winds.",
    "support": "Phone support is available from 7 am to 10 pm every day. "
    "Support answers emails within 2 business days. Lost property is kept at our Mill Street depot for 30 days.",
    "account": "To reset your password, tap Forgot password on the sign-in screen. "
    "The reset link expires after 20 minutes. You can delete your account and your ride history under Privacy.",
}


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    reference: str | None  # the right answer; None if the help pages have none


QUESTIONS = [
    Question("How much does a single ride cost?", "$1 to unlock, plus 20 cents a minute."),
    Question("Do I get a receipt after a ride?", "Yes, by email after every ride."),
    Question("What does a day pass cost?", "$15, for 24 hours."),
    Question("Can I share my day pass with another rider?", "No, a day pass cannot be shared."),
    Question("Does the day pass include unlimited rides?", "Yes, of up to 45 minutes each."),
    Question("How much does annual membership cost?", "$120 a year."),
    Question("Do members pay the unlock fee?", "No, members do not pay it."),
    Question("Will my membership renew automatically?", "Yes, with a reminder 14 days before."),
    Question("How do I cancel my membership in the app?", "Under Account and then Plan."),
    Question("Is there a cancellation fee?", "No, there is none."),
    Question("How long does a refund take to reach my card?", "Up to 5 business days."),
    Question("How do I dispute a charge for a ride?", "Open the ride in the app and choose Report a problem."),
    Question("Do you accept Apple Pay?", "Yes, as well as credit and debit cards."),
    Question("Is cash accepted at the station?", "No, cash is not accepted."),
    Question("Why is there a hold on my card?", "A temporary $25 hold is placed before the first ride."),
    Question("What discount do students get on membership?", "30 percent off annual membership."),
    Question("Can I combine a discount with a promotional code?", "No, they cannot be combined."),
    Question("Where is the QR code to unlock a bike?", "On the handlebar."),
    Question("How long can I reserve a bike for?", "10 minutes."),
    Question("How many bikes can one account unlock?", "Up to 4 at once."),
    Question("How do I end my ride at a dock?", "Push the bike into an empty dock until the light turns green."),
    Question("What happens if the station is full?", "You get 15 extra minutes to reach another station."),
    Question("Can I leave a bike outside a station?", "It costs a $12 fee."),
    Question("What is the top speed of the electric bikes?", "18 miles per hour."),
    Question("What range does a full battery have?", "About 40 miles."),
    Question("How old must riders be?", "At least 16."),
    Question("Are passengers allowed on a bike?", "No, passengers are not allowed."),
    Question("How much can the basket carry?", "Up to 22 pounds."),
    Question("Do you provide helmets?", "No, helmets are not provided."),
    Question("My bike has a flat tire. What should I do?", "Dock it and press the red repair button."),
    Question("How often do mechanics inspect the bikes?", "Once a month."),
    Question("What is the fee for a stolen bike?", "$900, waived with a police report."),
    Question("Who do I call after an accident?", "The emergency services first, then support."),
    Question("Does the insurance cover my belongings?", "No, it does not cover personal belongings."),
    Question("Are the stations open on public holidays?", "Yes, 24 hours a day."),
    Question("Is there a service in winter?", "Yes, at about 80 stations."),
    Question("When is phone support available?", "From 7 am to 10 pm every day."),
    Question("Where is lost property kept?", "At the Mill Street depot, for 30 days."),
    Question("How do I reset my password?", "Tap Forgot password on the sign-in screen."),
    Question("How can I delete my account?", "Under Privacy."),
    Question("Do you rent out tandems or cargo trailers?", None),
    Question("Can my employer get a corporate invoice?", None),
    Question("Do you sell gift vouchers?", None),
    Question("Are you hiring for summer jobs?", None),
]
