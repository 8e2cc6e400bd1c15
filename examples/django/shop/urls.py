from billing import views
from django.contrib.auth.views import LoginView
from django.urls import path

urlpatterns = [
    path("login/", LoginView.as_view(template_name="form.html"), name="login"),
    path("refunds/", views.request_refund, name="refunds"),
]
